"""The same twelve sentences in several languages and spellings."""


def _lines(text):
    return [line.strip() for line in text.split("|")]


ENGLISH = _lines("""The water in the kettle is still hot.|We missed the last ferry this evening.|
    My boots are wet, and so am I.|She reads the newspaper every morning.|
    The children are playing in the garden.|Where did you leave the keys?|
    He would like to learn how to cook.|They have been waiting for an hour.|
    Our neighbours bought a small house.|Please close the window behind you.|
    The train was late because of the snow.|I think that your brother is right.""")
GERMAN = _lines("""Das Wasser im Kessel ist noch heiß.|Wir haben heute die letzte Fähre verpasst.|
    Meine Stiefel sind nass, und ich auch.|Sie liest jeden Morgen die Zeitung.|
    Die Kinder spielen gerade im Garten.|Wo hast du die Schlüssel gelassen?|
    Er möchte gern kochen lernen.|Sie warten schon seit einer Stunde.|
    Unsere Nachbarn haben ein kleines Haus gekauft.|Bitte schließ das Fenster hinter dir.|
    Der Zug hatte wegen des Schnees Verspätung.|Ich glaube, dass dein Bruder recht hat.""")
CHINESE = _lines("""壶里的水还很烫。|我们今晚错过了末班渡船。|我的靴子湿了，我也湿了。|
    她每天早上看报纸。|孩子们在花园里玩。|你把钥匙放在哪里了？|他想学做饭。|他们等了一个小时。|
    我们的邻居买了一座小房子。|请关上你后面的窗户。|火车因为下雪晚点了。|我觉得你哥哥是对的。""")
PINYIN = _lines("""hu li de shui hai hen tang|women jinwan cuoguo le moban duchuan|
    wo de xuezi shi le, wo ye shi le|ta meitian zaoshang kan baozhi|haizimen zai huayuan li wan|
    ni ba yaoshi fang zai nali le|ta xiang xue zuofan|tamen deng le yi ge xiaoshi|
    women de linju mai le yi zuo xiao fangzi|qing guanshang ni houmian de chuanghu|
    huoche yinwei xiaxue wandian le|wo juede ni gege shi dui de""")
RUSSIAN = _lines("""Вода в чайнике ещё горячая.|Вечером мы опоздали на последний паром.|
    Мои сапоги промокли, и я тоже.|Она читает газету каждое утро.|Дети сейчас играют в саду.|
    Где ты оставил свои ключи?|Он хотел бы научиться готовить.|Они ждут уже целый час.|
    Наши соседи купили маленький дом.|Пожалуйста, закрой за собой окно.|
    Поезд опоздал из-за снега.|Я думаю, что твой брат прав.""")
